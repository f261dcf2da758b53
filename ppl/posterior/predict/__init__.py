"""Data that follows a fit: prediction, scores, new members, forecasts and sequential updates."""
