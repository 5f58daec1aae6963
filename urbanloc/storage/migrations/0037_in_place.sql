-- A photo that is used in place has a key in `blob` like any other, but its bytes are read from the user's bucket.
alter table image add object_url text, add object_version text;
