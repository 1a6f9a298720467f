"""The graders that users bring, and the files of a stream."""
