"""Getting a job onto Ray: the session, the placement of actors, the memory plan and submission."""
