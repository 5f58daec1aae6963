-- best_view --
-- Of the object `shown`: the largest box, if possible one that the frame does not cut. A box that a person drew counts too.
select image.id as image_id, box, nullif(concat_ws(', ', author, licence), '') as credit
from (
    select image_id, box from urbanloc.sighting join urbanloc.detection on detection.id = detection_id where object_id = shown.id
    union all
    select image.id, box
    from urbanloc.example
    join urbanloc.image on (image.region_id, image.uid) = (example.region_id, image_uid)
    where object_id = shown.id
) view
join urbanloc.image on image.id = image_id
where blob is not null
order by least(box[1], box[2], abs(1 - box[3]), 1 - box[4]) < 0.005, (box[3] - box[1]) * (box[4] - box[2]) * width * height desc, uid
limit 1

-- best_views --
select shown.id, image_id, box from reviewed_object shown, lateral ({best}) best where region_id = %(region)s order by 2, 1;

-- objects --
(
    select shown.*, case when image_id is not null then {folder} || shown.id || '.jpg' end as photo, credit as photo_credit
    from public.objects shown
    left join lateral ({best}) best on true
) objects

-- changes --
-- A change in the street dates from the photo that showed it, and one on the map alone from its build.
(
    select * from public.object_changes where coalesce(coalesce(after_at, built_at) >= {since}::timestamp at time zone 'UTC', true)
) changes

-- change_counts --
select change, count(*) as rows from {changes} where region = %(region)s group by 1 order by 2 desc, 1;

-- latest --
select change, object_id, class as class_name, street, before_at, after_at, distance_m
from {changes}
left join street_position using (object_id)
where region = %(region)s
order by change not in ('appeared', 'moved', 'gone'), coalesce(after_at, built_at) desc, id
limit %(most)s;

-- classes --
select
    class as name, count(*) as objects, count(*) filter (where status = 'confirmed') as confirmed,
    percentile_cont(0.5) within group (order by sigma_m) as median_sigma_m,
    percentile_cont(0.95) within group (order by sigma_m) as high_sigma_m
from reviewed_object
where region_id = %(region_id)s
group by 1
order by 2 desc, 1;

-- accuracy --
select
    percentile_cont(0.5) within group (order by sigma_m) as median_m,
    percentile_cont(0.95) within group (order by sigma_m) as high_m
from reviewed_object
where region_id = %(region_id)s;

-- register --
select register, status, count(*) as rows from public.asset_matches where region = %(region)s group by 1, 2 order by 1 desc, 3 desc;

-- credits --
select distinct 'Some photos are from Mapillary, under CC BY-SA 4.0; the column photo_credit names their authors' as credit
from source where region_id = %(region_id)s and kind = 'mapillary'
union
select 'Streets © OpenStreetMap contributors'
from source where region_id = %(region_id)s and kind = 'streets' and location ~* '\.(osm|pbf)$';

-- survey --
with searched as materialized (
    select st_subdivide(st_union(geom), 64) as geom from public.coverage where region = %(region)s
)
select
    count(*) as photos, count(*) filter (where pose_source <> 'gps') as posed,
    min(captured_at) as first_at, max(captured_at) as last_at,
    (select max(finished_at) from build where region_id = %(region_id)s) as built_at,
    (select coalesce(sum(st_area(geom::geography)), 0) from searched) as area_m2,
    (select sum(st_length(line)) from street where region_id = %(region_id)s and not is_path) as streets_m,
    (
        select coalesce(sum(st_length(st_intersection(street.geom, searched.geom)::geography)), 0)
        from searched join street on st_intersects(street.geom, searched.geom)
        where region_id = %(region_id)s and not is_path
    ) as covered_m
from public.cameras
where region = %(region)s;

-- plan --
-- SVG paths, `size` units across, with the origin at the south-west: the streets, and then a dot for each object.
with box as (
    select min(x) as west, min(y) as south, greatest(max(x) - min(x), max(y) - min(y), 50) / %(size)s as unit
    from reviewed_object where region_id = %(region_id)s
), dots as (
    select distinct class, round((x - west) / unit) as x, round((south - y) / unit) as y
    from reviewed_object, box where region_id = %(region_id)s
)
select null as class_name, st_assvg(st_collect(st_simplify(st_transscale(line, -west, -south, 1 / unit, 1 / unit), 1, true)), 0, 0) as path, 0 as top
from street, box
where region_id = %(region_id)s and not is_path
  and line && st_makeenvelope(west, south, west + %(size)s * unit, south + %(size)s * unit)
having count(*) > 0
union all
(select class, string_agg(format('M%%s %%sh0', x, y), ''), min(y) from dots group by 1 order by count(*) desc);
