"""From files and frames to tables with named columns."""
