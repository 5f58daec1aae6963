-- Where neither a fix nor a ground model gives a height, poses lie around a height of 0, which is no altitude.
alter table pose add is_height_relative boolean default false;

create or replace view owned_pose as
select
    pose.result_id, pose.image_id, pose.x, pose.y, pose.z, pose.rotation, pose.camera_model, pose.camera_params,
    pose.geom, pose.heading, pose.pitch, pose.roll, pose.sigma_m, pose.points, pose.digest,
    pose.result_id = unit.result_id as is_current, pose.result_id = unit.published_id as is_published,
    pose.is_height_relative is true as is_height_relative
from pose
join result on result.id = pose.result_id
join unit on unit.id = result.unit_id
join image on image.id = pose.image_id
where in_tile(image.x, image.y, unit.level, unit.x, unit.y);

create or replace view public.cameras as
select
    image.id, region.name as region, image.name, pose.geom,
    case when not is_height_relative then pose.z end as alt, pose.heading, pose.pitch, pose.roll,
    'sfm' as pose_source, pose.sigma_m, null as left_out, image.captured_at, image.sequence, image.width,
    image.height, pose.camera_model, array_to_string(pose.camera_params, ' ') as camera_params, image.author,
    image.licence
from owned_pose pose
join image on image.id = pose.image_id
join region on region.id = image.region_id
where pose.is_published
union all
select
    image.id, region.name, image.name, image.geom, image.alt, image.heading, image.pitch, image.roll,
    case when image.geom is not null then image.pose_source end, image.accuracy_m * sqrt(3),
    coalesce(image.unlocated, (
        select min(reason) from left_out join unit on unit.published_id = left_out.result_id
        where left_out.image_id = image.id
    )),
    image.captured_at, image.sequence, image.width, image.height, image.camera_model,
    array_to_string(image.camera_params, ' '), image.author, image.licence
from image
join region on region.id = image.region_id
where not exists (select from owned_pose pose where pose.image_id = image.id and pose.is_published);

comment on column public.cameras.alt is
    'Metres in the region''s height reference. Null where unknown; geom then has 0, or an sfm pose''s relative height.';
