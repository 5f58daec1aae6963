-- named --
-- Where a name has been used again, the photo that has it now.
select distinct on (name) id, name, uid, stamp, tags, blob, captured_at
from image
where source_id = %(source)s and name = any(%(names)s)
order by name, id desc;

-- with_uid --
select source_id, name, location
from image
join source on source.id = image.source_id
where image.region_id = %(region)s and uid = %(uid)s;

-- change_uid --
update image set uid = %(uid)s where id = %(image)s;

-- ending_in --
-- The images whose file name, in lower case and without its extension, is one of `stems`.
select distinct on (source_id, name)
    image.id, location || '/' || name as path, width, height, orientation,
    camera_model = 'EQUIRECTANGULAR' and cardinality(camera_params) < 4 as is_whole_panorama
from image
join source on source.id = image.source_id
where image.region_id = %(region)s
  and lower(regexp_replace(name, '^.*/|\.[^./]*$', '', 'g')) in (select lower(unnest(%(stems)s::text[])))
order by source_id, name, image.id desc;
