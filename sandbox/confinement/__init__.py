"""Policies for what a command may touch, and the back ends that enforce them."""
