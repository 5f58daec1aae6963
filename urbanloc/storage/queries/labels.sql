-- named_like --
-- The images whose file name, without its extension, has the same ASCII letters and digits as one of `keys`.
select
    image.id, location || '/' || name as path, width, height, orientation,
    camera_model = 'EQUIRECTANGULAR' and cardinality(camera_params) < 4 as is_whole_panorama
from image
join source on source.id = image.source_id
where image.region_id = %(region)s and not is_superseded
  and lower(regexp_replace(normalize(name) collate "C", '^.*[/\\]|\.[^./\\]*$|[^A-Za-z0-9]', '', 'g'))
      in (select unnest(%(keys)s::text[]))
order by image.id;

-- linked --
select
    image.id, location || '/' || name as path, width, height, orientation,
    camera_model = 'EQUIRECTANGULAR' and cardinality(camera_params) < 4 as is_whole_panorama, entry, is_superseded,
    (select array_agg(box) from detection where (image_id, source_id) = (image.id, inspection.source_id)) as boxes
from inspection
join image on image.id = inspection.image_id
join source on source.id = image.source_id
where inspection.source_id = %(source)s and not is_retired
order by image.id desc;

-- retire --
-- A retired photo that an entry names again is no longer retired.
update inspection set is_retired = new.is_retired
from (
    select unnest(%(retired)s::bigint[]), true union all select unnest(%(linked)s::bigint[]), false
) new (image_id, is_retired)
where source_id = %(source)s and inspection.image_id = new.image_id and inspection.is_retired <> new.is_retired;

-- link --
update inspection set entry = new.value
from jsonb_each(%(entries)s) new
where source_id = %(source)s and image_id = new.key::bigint and entry is distinct from new.value;
