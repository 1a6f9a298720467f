"""A few target labels: choosing the cases, reading the sheet, measuring the gain, and learning from them."""
