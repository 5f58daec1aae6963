-- Mapillary's images of an unknown camera type are now taken for perspective, so the next refresh fetches them.
update listed_image set set_aside = null where set_aside like 'its camera type, %';
