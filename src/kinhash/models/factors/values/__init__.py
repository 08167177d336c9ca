"""The half of the default model that predicts ratings and measurements."""
