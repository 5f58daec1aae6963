-- prepare_keys --
drop table if exists pg_temp.search_key;
create temporary table search_key (key text) on commit drop;

-- named_like --
-- The images whose file name, without its extension, has the same ASCII letters and digits as a search key.
select
    image.id, location || '/' || name as path, width, height, orientation,
    camera_model = 'EQUIRECTANGULAR' and cardinality(camera_params) < 4 as is_whole_panorama
from image
join source on source.id = image.source_id
where image.region_id = %(region)s and not is_superseded
  and lower(regexp_replace(normalize(name) collate "C", '^.*[/\\]|\.[^./\\]*$|[^A-Za-z0-9]', '', 'g'))
      in (select key from search_key)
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

-- overwritten --
-- Each photo whose name now means another, from the latest. `linked` is by this source, and `labelled` by any other.
select
    old.id, location || '/' || old.name as path, old.width, old.height, old.orientation,
    old.camera_model = 'EQUIRECTANGULAR' and cardinality(old.camera_params) < 4 as is_whole_panorama, new.id as new_id,
    extract(epoch from old.captured_at)::float8 as old_taken, extract(epoch from new.captured_at)::float8 as new_taken,
    exists (select from inspection where image_id = old.id and source_id = %(source)s) as is_old_linked,
    exists (select from inspection where image_id = new.id and source_id = %(source)s) as is_new_linked,
    exists (select from inspection where image_id = old.id and source_id <> %(source)s) as is_old_labelled,
    exists (select from inspection where image_id = new.id and source_id <> %(source)s) as is_new_labelled
from image old
join image new on (new.source_id, new.name) = (old.source_id, old.name) and not new.is_superseded
join source on source.id = old.source_id
where old.region_id = %(region)s and old.is_superseded
order by old.id desc;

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
