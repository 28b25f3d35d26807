"""All that touches the outside: processes, drivers, files and sockets."""
