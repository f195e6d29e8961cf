# A recurrent network for windows and padded sequences.
width: 64
