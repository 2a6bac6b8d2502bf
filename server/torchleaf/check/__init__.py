"""The pipeline that the command line and the server share: run, settle, suppress."""
