"""Dramatiq workers: the actors, their broker, the timers and the process supervisor."""
