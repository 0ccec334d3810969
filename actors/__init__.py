"""The Ray actors of every job, and the driver's side of them. Start reading at `engine_pool`."""
