"""What happens between the prepared data and the first step."""
