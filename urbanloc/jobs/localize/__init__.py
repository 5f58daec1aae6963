"""The driver's side of `localize`: read the photos, have them localized, and record and write the results."""
