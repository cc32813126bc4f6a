"""What a job's commands are closed off from, and telling the user when that stopped one."""
