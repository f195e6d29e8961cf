"""What a name says, without a look at any file."""
