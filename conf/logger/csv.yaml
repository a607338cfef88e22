# Nothing besides the CSV log that every run writes.
{}
