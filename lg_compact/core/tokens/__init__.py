"""Measuring requests, and dividing a window among their parts."""
