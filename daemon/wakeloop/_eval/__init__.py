"""`wakeloop eval`: play recorded runs again with the present app, and compare old with new."""
