"""Which samples come when: splits, order and sample views."""
