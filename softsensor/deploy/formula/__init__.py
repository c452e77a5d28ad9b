"""The exports of `model=formula`, for a control system and for a spreadsheet."""
