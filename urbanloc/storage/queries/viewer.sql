-- credits --
-- In the order given.
select
    image.id as image_id, image.name, image.captured_at, image.author, image.licence,
    image.blob is not null as has_pixels, case when source.kind = 'mapillary' then image.uid end as mapillary_id,
    st_x(camera.geom) as lon, st_y(camera.geom) as lat, camera.heading, camera.pitch, camera.pose_source, camera.sigma_m,
    camera.left_out, image.width, image.height, image.camera_model, image.camera_params
from unnest(%(images)s::bigint[]) with ordinality given (id, number)
join image on image.id = given.id and image.region_id = %(region)s
join source on source.id = image.source_id
cross join lateral (select * from public.cameras where id = image.id offset 0) camera
order by number;

-- neighbours --
-- The photos before and after one, along its drive.
select
    (
        select id from image other
        where (source_id, sequence) = (image.source_id, image.sequence)
          and (coalesce(captured_at, '-infinity'), name, id) < (coalesce(image.captured_at, '-infinity'), image.name, image.id)
        order by coalesce(captured_at, '-infinity') desc, name desc, id desc limit 1
    ) as previous,
    (
        select id from image other
        where (source_id, sequence) = (image.source_id, image.sequence)
          and (coalesce(captured_at, '-infinity'), name, id) > (coalesce(image.captured_at, '-infinity'), image.name, image.id)
        order by coalesce(captured_at, '-infinity'), name, id limit 1
    ) as next
from image
where id = %(image)s;

-- facing --
-- For each of the last days, the photos that face a place from nearest the best range. SfM may have moved a photo some
-- way from its fix.
with near as (
    select
        image.id, captured_at::date as day, blob is null as lacks_pixels, image.camera_model,
        coalesce(pose.heading, image.heading) as heading,
        %(x)s - coalesce(pose.x, image.x) as east, %(y)s - coalesce(pose.y, image.y) as north
    from image
    left join lateral (select * from owned_pose where image_id = image.id and is_published offset 0) pose on true
    where point(image.x, image.y) <@ circle(point(%(x)s, %(y)s), %(farthest)s + 20) and region_id + 0 = %(region)s
      and (%(since)s::timestamptz is null or captured_at >= %(since)s)
      and (%(until)s::timestamptz is null or captured_at <= %(until)s)
), ranked as (
    select
        id, day, dense_rank() over (order by day desc nulls last) as age,
        row_number() over (partition by day order by lacks_pixels, abs(ln(range / %(best)s)), id) as rank
    from near, sqrt(east ^ 2 + north ^ 2) range
    where range between %(nearest)s and %(farthest)s
      and (camera_model = 'EQUIRECTANGULAR' or heading is null or cosd(atan2d(east, north) - heading) > 0.4)
)
select id, day from ranked where age <= %(days)s and rank <= %(most)s order by age, rank;

-- boxes --
-- Where a photo shows the objects that are on the map, or that have gone since.
select distinct on (object.id)
    object.id, coalesce(verdict.class, object.class) as kind, coalesce(verdict.label, object.label) as label, box
from (
    select object_id, box, 1 as rank from detection join sighting on detection_id = detection.id where image_id = %(image)s
    union all
    select object_id, box, 2 from example join image on (image.region_id, uid) = (example.region_id, image_uid)
    where image.id = %(image)s and kind = 'added'
) seen
join object on object.id = seen.object_id
left join verdict on verdict.object_id = object.id
where coalesce(not is_rejected, object.status in ('present', 'gone'))
order by object.id, rank;

-- objects_around --
select id, class as kind, label, x, y, st_z(geom) as z, above_ground_m
from reviewed_object
where point(x, y) <@ circle(point(%(x)s, %(y)s), %(radius)s) and region_id + 0 = %(region)s
order by point(x, y) <-> point(%(x)s, %(y)s)
limit %(most)s;
