-- photos_to_locate --
select
    id, name, device, captured_at, tags ->> 'captured_at' as tagged, tags -> 'overridden' ? 'captured_at' as is_listed,
    case when not tags -> 'overridden' ? 'captured_at' then tags ->> 'local_time' end as local_time
from image
where source_id = %(source)s and captured_at is not null and tags ->> 'lon' is null and tags ->> 'frame' is null
  and not tags -> 'overridden' ? 'lon'
order by regexp_replace(name, '[^/]*$', '') collate "C", name, uid;

-- locate_photos --
-- The altitude goes into the tags, from which it is converted. What the photo or cameras.csv says is kept.
with located as (
    select
        id, fix.lon, fix.lat, fix.alt, fix.alt_reference, coalesce(fix.is_tracked, false) as is_tracked,
        case
            when fix.lon is null then null
            when tags -> 'overridden' ? 'accuracy_m' then coalesce(image.accuracy_m, fix.accuracy_m)
            else fix.accuracy_m
        end as accuracy_m,
        case when tags -> 'overridden' ? 'captured_at' then image.captured_at else fix.captured_at end as captured_at,
        case when tags -> 'overridden' ? 'heading' or tags ->> 'heading' is not null then image.heading else fix.heading end as heading,
        case when tags -> 'overridden' ? 'pitch' or tags ->> 'pitch' is not null then image.pitch else fix.pitch end as pitch,
        case when tags -> 'overridden' ? 'roll' or tags ->> 'roll' is not null then image.roll else fix.roll end as roll
    from jsonb_to_recordset(%(fixes)s::jsonb -> 'rows') as fix (
        id bigint, lon float8, lat float8, alt float8, alt_reference text, accuracy_m float8, captured_at timestamptz,
        heading float8, pitch float8, roll float8, is_tracked boolean
    )
    join image using (id)
)
update image
set (lon, lat, accuracy_m, heading, pitch, roll) = (new.lon, new.lat, new.accuracy_m, new.heading, new.pitch, new.roll),
    captured_at = case when new.is_tracked then new.captured_at else image.captured_at end,
    alt = case when tags -> 'overridden' ? 'alt' then image.alt else new.alt end,
    tags = tags || jsonb_build_object('alt', new.alt, 'alt_reference', new.alt_reference, 'is_tracked', new.is_tracked)
from located new
where image.id = new.id
  and (image.lon, image.lat, image.accuracy_m, image.heading, image.pitch, image.roll, (tags ->> 'alt')::float8)
      is distinct from (new.lon, new.lat, new.accuracy_m, new.heading, new.pitch, new.roll, new.alt)
returning image.name;
