"""What autoscaled annexes have spent and promised."""
