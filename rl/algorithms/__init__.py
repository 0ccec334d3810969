"""What is optimised: advantages, losses, and the methods that combine them."""
