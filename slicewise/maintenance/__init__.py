"""Taking a card out of service, and back."""
