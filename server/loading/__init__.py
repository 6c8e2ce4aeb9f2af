"""From the settings to what a Runtime loads, and the options that it is loaded with."""
