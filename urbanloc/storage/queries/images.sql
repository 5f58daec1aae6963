-- store --
with given as (
    select * from jsonb_populate_recordset(null::image, %(rows)s::jsonb) with ordinality
), new as (
    insert into image (region_id, source_id, {columns})
    select %(region)s, %(source)s, {columns} from given order by ordinality
    on conflict (region_id, uid) do update set (source_id, {columns}) = (excluded.source_id, {excluded})
    returning id, uid, digest, lon, lat
)
select new.id, uid, coalesce((
    select case when (old.digest, old.lon, old.lat) is distinct from (new.digest, new.lon, new.lat) then 'updated' else 'unchanged' end
    from image old
    where old.id = new.id
), 'added') as outcome
from new;

-- unplace_without_fix --
update image set x = null, y = null, unlocated = 'it has no GPS position'
where source_id = %(source)s and lon is null and unlocated is distinct from 'it has no GPS position';

-- count_without_fix --
select count(*) from image where source_id = %(source)s and lon is null;

-- fixes --
select
    id, lon, lat, coalesce(extract(epoch from captured_at)::float8, 'nan') as seconds,
    hashtextextended(sequence, 0) as sequence
from image
where source_id = %(source)s and lon is not null and (%(sequences)s::text[] is null or sequence = any(%(sequences)s))
order by image.sequence, captured_at, name;

-- disbelieved_fixes --
select lon, lat from image where region_id = %(region)s and unlocated is not null and lon is not null;

-- has_company --
select exists (
    select from image lone
    join image other on other.region_id = lone.region_id and other.source_id <> lone.source_id
    where lone.id = %(image)s and st_dwithin(other.geom::geography, st_point(lone.lon, lone.lat, 4326)::geography, 1000)
);

-- place --
update image set (x, y, unlocated) = (placed.x, placed.y, placed.unlocated)
from (
    select id, nullif(x, 'nan') as x, nullif(y, 'nan') as y, case
        when is_beyond then 'its GPS fix is too far from the region'
        when x = 'nan' then 'its GPS fix is far from all the others'
    end as unlocated
    from unnest(%(ids)s::bigint[], %(x)s::float8[], %(y)s::float8[], %(beyond)s::boolean[]) as given (id, x, y, is_beyond)
) placed
where image.id = placed.id and image.id = any(%(ids)s::bigint[])
  and (image.x, image.y, image.unlocated) is distinct from (placed.x, placed.y, placed.unlocated);

-- set_lever_arms --
-- A file that was named with options of its own has those. The frames of a video are named after it.
update image set lever_arm = wanted.arm
from (
    select image.id, nullif(case
        when file.key is null then %(shared)s::float8[]
        else array(select jsonb_array_elements_text(nullif(file.value, 'null'))::float8)
    end, array[]::float8[]) as arm
    from image
    left join jsonb_each(%(own)s::jsonb) file on file.key = split_part(image.name, '/', 1)
    where source_id = %(source)s
) wanted
where image.id = wanted.id and lever_arm is distinct from wanted.arm;

-- disbelieved --
select name, unlocated, lon, lat from image where source_id = %(source)s and lon is not null and x is null order by name;

-- prepare_detections --
drop table if exists pg_temp.incoming_detection;
create temporary table incoming_detection on commit drop as
select image_id, uid, class, label, score, box, outline, attributes from detection with no data;

-- replace_detections --
with removed as (
    delete from detection
    where of_source(source_id, image_id, %(source)s, %(images)s)
      and not exists (select from incoming_detection new where (new.image_id, new.uid) = (detection.image_id, detection.uid))
      and not exists (select from inspection where (image_id, source_id) = (detection.image_id, %(source)s) and is_retired)
    returning 1
), updated as (
    update detection set attributes = new.attributes
    from (select distinct on (image_id, uid) * from incoming_detection order by image_id, uid, ctid) new
    where (detection.image_id, detection.uid) = (new.image_id, new.uid)
      and of_source(source_id, detection.image_id, %(source)s, %(images)s)
      and detection.attributes is distinct from new.attributes
    returning 1
), added as (
    insert into detection (source_id, image_id, uid, class, label, score, box, outline, attributes)
    select %(source)s, * from incoming_detection
    on conflict do nothing
    returning 1
)
select
    (select count(*) from added) as added,
    (select count(*) from removed) as removed,
    (select count(*) from updated) as updated,
    (select count(*) from incoming_detection) - (select count(*) from added) - (select count(*) from updated) as unchanged;

-- replace_inspections --
with removed as (
    delete from inspection
    where of_source(source_id, image_id, %(source)s, %(images)s) and not is_retired
      and not exists (select from unnest(%(inspected)s::bigint[]) kept where kept = image_id)
)
insert into inspection (image_id, source_id, classes)
select distinct unnest(%(inspected)s::bigint[]), %(source)s, %(classes)s::text[]
on conflict (image_id, source_id) do update set classes = excluded.classes where inspection.classes <> excluded.classes;

-- in_bounds --
-- In an order that does not depend on when they were ingested.
select
    id, uid, name, blob, width, height, device, camera_model, camera_params, camera_source, pose_source, lon, lat,
    alt, x, y, heading, pitch, roll, accuracy_m, accuracy_deg, captured_at, sequence,
    (tags ->> 'is_tracked')::boolean and not tags -> 'overridden' ? 'lon' as is_tracked,
    lever_arm, rig, (select location from source where source.id = image.source_id)
from image
where region_id = %(region)s and inside(x, y, %(west)s, %(south)s, %(east)s, %(north)s)
order by sequence collate "C", captured_at, name collate "C", uid;

-- by_id --
select * from image where id = %(image)s;

-- by_ids --
select * from image where id = any(%(images)s::bigint[]);
