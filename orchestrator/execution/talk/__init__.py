"""Talking with an agent: its process, the messages that steer it, and the files handed to it."""
