# A small shift.
shift: 0.04
