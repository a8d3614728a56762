-- Separate from the migration that creates the triggers, whose locks would block writes meanwhile.
CALL rebuild_running_totals();
