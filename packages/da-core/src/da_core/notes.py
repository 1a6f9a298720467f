"""What we tell the user along the way. Commands print it on standard error."""

import logging

notes = logging.getLogger("da_core")
