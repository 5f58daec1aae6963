-- named_photos --
-- The photos whose path ends in this name, with or without its extension.
select image.id, location || '/' || name as path, name = %(name)s as is_exact
from image
join source on source.id = image.source_id
where image.region_id = %(region)s and '/' || %(name)s in (
    right(location || '/' || name, length(%(name)s) + 1),
    right(location || '/' || regexp_replace(name, '\.[^./]*$', ''), length(%(name)s) + 1),
    '/' || location || '/' || name
)
order by 2;

-- views --
-- Photos with a precise pose: those of `images`, and those within `radius` of a position.
select
    image.id, image.uid, image.name, blob, width, height, lon, lat, image.heading, image.pitch, image.roll, rotation,
    pose_source, accuracy_m, accuracy_deg,
    coalesce(pose.x, image.x) as x, coalesce(pose.y, image.y) as y, coalesce(pose.z, image.alt, 0) as z,
    coalesce(pose.camera_model, image.camera_model) as camera_model,
    coalesce(pose.camera_params, image.camera_params) as camera_params,
    coalesce(pose.horizontal_sigma_m, accuracy_m * sqrt(2)) as sigma_m
from image
left join owned_pose pose on pose.image_id = image.id and pose.is_published
where region_id = %(region)s and image.x is not null
  and (image.id = any(%(images)s) or point(image.x, image.y) <@ circle(point(%(x)s, %(y)s), %(radius)s))
  and (pose.image_id is not null or num_nulls(image.heading, image.pitch, image.roll) = 0 and (
      pose_source = 'mapillary' or accuracy_m <= %(max_m)s and accuracy_deg <= %(max_deg)s
  ))
order by image.uid collate "C";

-- neighbours --
-- The objects of a class on the map around a position, nearest first.
select id, x, y, st_z(geom) as z, point(x, y) <-> point(%(x)s, %(y)s) as distance
from reviewed_object
where region_id = %(region)s and class = %(class)s and point(x, y) <@ circle(point(%(x)s, %(y)s), %(radius)s)
order by distance, z;

-- boxes --
-- An object's sightings, the largest first.
select image_id, image.uid, box, blob is not null as has_pixels
from sighting
join detection on detection.id = detection_id
join image on image.id = image_id
where object_id = %(object)s
order by (box[3] - box[1]) * width * (box[4] - box[2]) * height desc, image.uid collate "C";

-- boxes_in --
-- Where an object was detected or marked in these photos.
select image.id as image_id, box
from image
cross join lateral (
    select box from detection join sighting on detection_id = detection.id
    where image_id = image.id and object_id = %(object)s
    union all
    select box from example where object_id = %(object)s and image_uid = image.uid
) seen
where image.id = any(%(images)s);

-- add_object --
insert into object (
    region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings, first_seen, last_seen
)
select
    %(region)s, 'withdrawn', %(class)s, %(class)s, %(x)s, %(y)s, %(geom)s, %(sigma_m)s, 1, 0, min(captured_at),
    max(captured_at)
from image
where id = any(%(images)s)
returning id;

-- anchor --
insert into addition values (%(object)s, %(region)s, %(image)s, %(in_camera)s, %(own_sigma_m)s);

-- add --
insert into example (object_id, region_id, image_uid, box, class, kind)
values (%(object)s, %(region)s, %(image)s, %(box)s, %(class)s, %(kind)s)
on conflict do nothing;

-- forget_standing --
delete from example
where region_id = %(region)s and kind = 'standing' and (object_id = %(object)s or class = %(class)s);

-- add_standing --
-- The best box of each of the surest objects of a class, which are presumed true. They keep a rejection from
-- spreading to all that looks like it, where what was rejected is true in kind, such as a sign on private land.
insert into example (object_id, region_id, image_uid, box, class, kind)
select sure.id, %(region)s, seen.uid, box, %(class)s, 'standing'
from (
    select id from reviewed_object
    where region_id = %(region)s and class = %(class)s and status = 'present' and confidence >= %(confidence)s
    order by confidence desc, sightings desc, x, y
    limit %(most)s
) sure
cross join lateral (
    select image.uid, box
    from sighting
    join detection on detection.id = detection_id
    join image on image.id = image_id
    where object_id = sure.id and blob is not null
    order by score desc nulls last, image.uid collate "C"
    limit 1
) seen
on conflict do nothing;

-- has_any --
select exists (select from example where object_id = %(object)s);

-- restate --
-- The examples of an object, and of those merged into it, follow what was last said of it. One that was given
-- another class counts as added, since the detector missed it under that class.
update example
set class = %(class)s, label = (select label from verdict where object_id = %(object)s), kind = case
    when %(kind)s = 'confirmed' and exists (
        select from review where review.object_id = example.object_id and action = 'add' and in_force
        union all
        select from object where id = %(object)s and class <> %(class)s
    ) then 'added'
    else %(kind)s
end
where object_id in (select object_id from review where applies_to = %(object)s);

-- forget --
delete from example where object_id in (select object_id from review where applies_to = %(object)s);

-- note_twins --
update review set twins = %(twins)s where id = (select max(id) from review where applies_to = %(object)s);

-- anchored --
-- The added objects that the map has yet to find, with the poses that are being published.
select
    object.id, object.x, object.y, st_z(object.geom) as z, object.sigma_m, in_camera, own_sigma_m, rotation,
    array[pose.x, pose.y, pose.z] as center, pose.horizontal_sigma_m as pose_sigma_m
from addition
join object on object.id = object_id
join image on (image.region_id, image.uid) = (addition.region_id, image_uid)
join owned_pose pose on pose.image_id = image.id and pose.is_current
where addition.region_id = %(region)s and sightings = 0;

-- place --
update object set x = %(x)s, y = %(y)s, geom = %(geom)s, sigma_m = %(sigma_m)s where id = %(object)s;

-- inherit --
-- This reads the temporary tables of publish.sql. A new candidate takes the id of an added object of its class if one
-- of its boxes holds that object's mark, or if it stands in the same place, but not if it is the next sign on the post.
with pair as (
    select
        chosen.candidate_id, object.id as object_id,
        row_number() over (partition by chosen.candidate_id order by distance ^ 2 + rise ^ 2, object.id) as for_candidate,
        row_number() over (partition by object.id order by distance ^ 2 + rise ^ 2, rank) as for_object
    from addition
    join object on object.id = addition.object_id and object.sightings = 0
    join verdict on verdict.object_id = object.id and not is_rejected
    join chosen on chosen.object_id is null
    join candidate on candidate.id = chosen.candidate_id and candidate.class in (object.class, verdict.class)
        and point(object.x, object.y) <@ circle(point(candidate.x, candidate.y), %(farthest)s)
    join rival using (candidate_id)
    cross join lateral (
        select point(object.x, object.y) <-> point(candidate.x, candidate.y) as distance,
            st_z(candidate.geom) - st_z(object.geom) as rise
    ) apart
    where addition.region_id = %(region)s
      and not exists (select from chosen taken where taken.object_id = object.id)
      and (distance <= %(near)s and (candidate.class <> 'traffic_sign' or abs(rise) <= coalesce(candidate.height_m, 0.6) / 2)
        or exists (
          select from example
          join image on (image.region_id, image.uid) = (example.region_id, image_uid)
          join detection on detection.image_id = image.id and detection.id = any(candidate.detections)
          where example.object_id = object.id
            and (example.box[1] + example.box[3]) / 2 between detection.box[1] and detection.box[3]
            and (example.box[2] + example.box[4]) / 2 between detection.box[2] and detection.box[4]
      ))
)
update chosen set object_id = pair.object_id
from pair
where pair.candidate_id = chosen.candidate_id and for_candidate = 1 and for_object = 1;
