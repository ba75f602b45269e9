"""Work on what is already recorded: many runs at once, stored crops through another model, and people's corrections."""
