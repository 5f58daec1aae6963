-- outdated --
select * from image
where source_id = %(source)s and id > %(after)s and tags is not null and coalesce((tags ->> 'version')::int, 1) < %(version)s
  and tags ->> 'frame' is null and blob is not null
order by id
limit 200;

-- clocks --
-- A camera is a device in a folder, since few phones have a serial number.
select
    id, hashtextextended(device || '/' || regexp_replace(name, '[^/]*$', ''), 0) as camera,
    extract(epoch from (tags ->> 'local_time')::timestamptz)::float8 as local,
    coalesce(extract(epoch from (tags ->> 'gps_time')::timestamptz)::float8, 'nan') as gps,
    coalesce(lon, 'nan') as lon
from image
where source_id = %(source)s and tags ->> 'local_time' is not null
order by camera, local, name, uid;

-- set_times --
update image set captured_at = (tags ->> 'local_time')::timestamptz - make_interval(secs => seconds)
from unnest(%(ids)s::bigint[], %(offsets)s::float8[]) as ahead (id, seconds)
where image.id = ahead.id and not tags -> 'overridden' ? 'captured_at' and not tags @> '{"is_tracked": true}'
  and captured_at is distinct from (tags ->> 'local_time')::timestamptz - make_interval(secs => seconds);

-- drop_constant_headings --
with judged as (
    select id, (tags ->> 'heading')::float8 as tagged,
        count(*) over camera >= %(at_least)s and bool_and(
            (tags ->> 'heading')::float8 = 0 and coalesce((tags ->> 'pitch')::float8, 0) = 0
        ) over camera as is_constant
    from image
    where source_id = %(source)s and tags ->> 'heading' is not null and not tags -> 'overridden' ? 'heading'
    window camera as (partition by device, regexp_replace(name, '[^/]*$', ''))
)
update image set heading = case when not is_constant then tagged end
from judged
where image.id = judged.id and heading is distinct from case when not is_constant then tagged end;

-- drop_zero_altitudes --
with judged as (
    select id, (tags ->> 'alt')::float8 as tagged,
        count(*) over camera = 1 or min(nullif(abs((tags ->> 'alt')::float8), 0)) over camera < %(shore)s as is_measured
    from image
    where source_id = %(source)s and tags ->> 'alt' is not null and not tags -> 'overridden' ? 'alt'
    window camera as (partition by device, regexp_replace(name, '[^/]*$', ''))
)
update image set alt = case when is_measured then 0 end
from judged
where image.id = judged.id and tagged = 0 and alt is distinct from case when is_measured then 0 end;

-- commonest_reference --
select mode() within group (order by tags ->> 'alt_reference') from image
where region_id = %(region)s and not tags -> 'overridden' ? 'alt';

-- restore_altitudes --
update image set alt = (tags ->> 'alt')::float8
where region_id = %(region)s and tags ->> 'alt_reference' <> coalesce(%(foreign)s, '')
  and not tags -> 'overridden' ? 'alt' and alt is distinct from (tags ->> 'alt')::float8;

-- altitudes --
select id, lon, lat, (tags ->> 'alt')::float8 as alt from image
where region_id = %(region)s and tags ->> 'alt_reference' = %(foreign)s and not tags -> 'overridden' ? 'alt'
order by uid;

-- set_altitudes --
update image set alt = nullif(converted.alt, 'nan')
from unnest(%(ids)s::bigint[], %(alts)s::float8[]) as converted (id, alt)
where image.id = converted.id and image.alt is distinct from nullif(converted.alt, 'nan');
