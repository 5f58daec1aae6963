-- `region_id + 0` and `offset 0` hold a lookup to its index, even in a table that was just filled and has no statistics.

-- entries --
select entry.*, east_m, north_m
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (
    select id, register, uid, class as kind, label, x, y, within_m, displaced_m
    from asset where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0
) entry
left join lateral (select * from asset_shift where asset_id = entry.id offset 0) shift on true
order by register, entry.x, entry.y, kind, uid;

-- unpair --
delete from pairing where asset_id = any(%(ids)s::bigint[]);

-- objects --
select object.*, exists (select from pairing where object_id = object.id and register = %(register)s offset 0) as is_taken
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (
    select id, class as kind, label, x, y, sigma_m
    from reviewed_object where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0
) object
order by object.x, object.y, kind;

-- forget_shifts --
delete from asset_shift where asset_id = any(%(ids)s::bigint[]);

-- forget_visibility --
delete from asset_visibility
where asset_id = any(array(
    select entry.id
    from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
    cross join lateral (
        select id from asset where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0
    ) entry
));

-- covered_entries --
-- Each at its place on the map, with the time of the last published photo of that.
select
    entry.id, entry.class as kind, entry.x + coalesce(east_m, 0) as x, entry.y + coalesce(north_m, 0) as y,
    coalesce(east_m, 0) as east_m, coalesce(north_m, 0) as north_m, searched.last_seen
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (select * from asset where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0) entry
cross join lateral (
    select max(last_seen) as last_seen from published_coverage covered
    where covered.region_id + 0 = %(region)s and st_intersects(covered.geom, entry.geom) and entry.class = any(classes)
    having count(*) > 0
) searched
left join lateral (select * from asset_shift where asset_id = entry.id offset 0) shift on true;

-- views --
-- The posed photos in a box, as published. SfM may have moved a photo some way from its fix.
with searched as not materialized (
    select image_id, class, source_id is null as is_by_model
    from inspection, unnest(classes) class
    where result_id is null or exists (select from unit where published_id = inspection.result_id offset 0)
)
select
    image.id, captured_at, lon, lat, width, height,
    (select blob from result where id = pose.result_id) as reconstruction,
    coalesce(pose.x, image.x) as x, coalesce(pose.y, image.y) as y, pose.z,
    coalesce(pose.heading, image.heading) as heading, coalesce(pose.pitch, image.pitch) as pitch,
    coalesce(pose.roll, image.roll) as roll, coalesce(pose.camera_model, image.camera_model) as camera_model,
    coalesce(pose.camera_params, image.camera_params) as camera_params,
    coalesce(pose.horizontal_sigma_m, image.accuracy_m * sqrt(2)) as sigma_m,
    array(select class from searched where image_id = image.id) as classes,
    array(select class from searched where image_id = image.id group by class having bool_and(is_by_model)) as by_model
from image
left join lateral (select * from owned_pose where image_id = image.id and is_published offset 0) pose on true
where region_id + 0 = %(region)s and inside(image.x, image.y, %(west)s - 20, %(south)s - 20, %(east)s + 20, %(north)s + 20)
  and inside(coalesce(pose.x, image.x), coalesce(pose.y, image.y), %(west)s, %(south)s, %(east)s, %(north)s)
  and (pose.image_id is not null or pose_source = 'mapillary')
order by uid collate "C";

-- unfused_detections --
select image_id, class as kind, (box[1] + box[3]) / 2 as u, (box[2] + box[4]) / 2 as v
from unnest(%(images)s::bigint[]) image (id)
cross join lateral (select * from detection where image_id = image.id and class = any(%(classes)s) offset 0) detection
where not exists (select from sighting where detection_id = detection.id offset 0)
  and (result_id is null or exists (select from unit where published_id = detection.result_id offset 0));

-- footprints --
select st_asbinary(st_force2d(geom))
from current_building
where region_id + 0 = %(region)s and bounds && box(point(%(west)s, %(south)s), point(%(east)s, %(north)s));

-- evidence --
-- The searches for objects are made only for the entries that have none.
select
    entry.id, entry.register, entry.class as kind, entry.x, entry.y, seen.sight, seen.has_detections, seen.is_by_model,
    seen.status, seen.reason, paired.status as pair,
    east_m is null and 2 * seen.sigma_m > displaced_m as is_place_uncertain,
    paired.status is null and exists (
        select from object
        where point(x, y) <@ circle(place, within_m) and region_id + 0 = %(region)s and class = entry.class
          and status = 'gone'
    ) as has_gone,
    paired.status is null and exists (
        select from reviewed_object
        where point(x, y) <@ circle(place, within_m) and region_id + 0 = %(region)s and class = entry.class
    ) as shares_place,
    paired.status is null and sight = 'clear' and not is_by_model and exists (
        select from reviewed_object
        where point(x, y) <@ circle(place, %(radius)s) and region_id + 0 = %(region)s and class = entry.class
    ) as is_class_found
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (select * from asset where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0) entry
cross join lateral (select * from asset_visibility where asset_id = entry.id offset 0) seen
left join lateral (select * from asset_shift where asset_id = entry.id offset 0) shift on true
left join lateral (select status from pairing where asset_id = entry.id offset 0) paired on true
cross join point(entry.x + coalesce(east_m, 0), entry.y + coalesce(north_m, 0)) place;

-- write_statuses --
update asset_visibility set status = new.status, reason = new.reason
from unnest(%(ids)s::bigint[], %(statuses)s::text[], %(reasons)s::text[]) new (id, status, reason)
where asset_id = new.id;
