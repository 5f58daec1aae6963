-- Tags are now read by other rules, so the next refresh must not pass over photos whose files are unchanged.
update source set reading = null where kind = 'photos';
