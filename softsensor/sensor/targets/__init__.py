"""One sensor for several qualities, of which a frequent one may inform a rare one."""
