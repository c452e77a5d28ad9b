"""Quality during a batch: a continuous sensor that starts afresh with each batch."""
