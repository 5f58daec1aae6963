-- Control and check points, lever arms, and what placed each tile.

create table control_point (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    source_id integer not null references source on delete cascade,
    name text not null,
    is_check boolean not null,
    x float8 not null,
    y float8 not null,
    z float8, -- Null for a point that was surveyed only in plan.
    geom geometry(PointZ, 4326) not null,
    image_ids bigint[] not null, -- Of its marks.
    pixels float8[] not null, -- Their x and y in turn, as fractions of the upright photo.
    digest bigint generated always as (hash_record_extended(row(id, is_check, x, y, z, image_ids, pixels), 0)) stored,
    unique (source_id, name)
);
create index on control_point (region_id);
call watch('control_point');
call journal('control_point', 'id');

create view control_mark as
select point.id as point_id, point.region_id, is_check, point.digest, image.id as image_id, image.x, image.y,
    mark.number, pixels[2 * mark.number - 1] as across, pixels[2 * mark.number] as down
from control_point point
cross join unnest(image_ids) with ordinality mark (image_id, number)
join image on image.id = mark.image_id;

create table control_residual (
    result_id bigint not null references result on delete cascade,
    point_id bigint not null,
    status text not null check (status in ('used', 'checked', 'rejected', 'not_located')),
    marks integer not null,
    east_m float8,
    north_m float8,
    up_m float8,
    primary key (result_id, point_id)
);
create index on control_residual (point_id);
call journal('control_residual');

create view public.control_points as
select
    point.id, region.name as region, point.name, case when is_check then 'check' else 'control' end as role,
    coalesce(status, 'not_located') as status, geom, z as alt, cardinality(image_ids) as marks,
    coalesce(residual.marks, 0) as marks_used, east_m, north_m, up_m,
    round(sqrt(east_m ^ 2 + north_m ^ 2)::numeric, 3)::float8 as horizontal_m, source_id
from control_point point
join region on region.id = point.region_id
left join lateral (
    select control_residual.* from control_residual join unit on unit.published_id = control_residual.result_id
    where point_id = point.id
    order by marks desc, unit.x, unit.y
    limit 1
) residual on true;

comment on view public.control_points is 'Surveyed points, with how far the map puts each from its coordinates.';
comment on column public.control_points.role is 'A control point places the map. A check point only tests it.';
comment on column public.control_points.status is 'used, checked, rejected as a blunder, or not_located by its marks.';
comment on column public.control_points.marks_used is 'How many of its marks are in posed photos, and meet.';
comment on column public.control_points.east_m is 'The map less the survey, along the region''s x axis.';

alter table image add lever_arm float8[]; -- To the GPS antenna: metres forward, right and up.
alter table pose add horizontal_sigma_m float8;

create or replace view owned_pose as
select
    pose.result_id, pose.image_id, pose.x, pose.y, pose.z, pose.rotation, pose.camera_model, pose.camera_params,
    pose.geom, pose.heading, pose.pitch, pose.roll, pose.sigma_m, pose.points, pose.digest,
    pose.result_id = unit.result_id as is_current, pose.result_id = unit.published_id as is_published,
    pose.is_height_relative is true as is_height_relative,
    coalesce(pose.horizontal_sigma_m, pose.sigma_m * sqrt(2 / 3.0)) as horizontal_sigma_m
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
    image.licence, pose.horizontal_sigma_m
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
    array_to_string(image.camera_params, ' '), image.author, image.licence, image.accuracy_m * sqrt(2)
from image
join region on region.id = image.region_id
where not exists (select from owned_pose pose where pose.image_id = image.id and pose.is_published);

comment on column public.cameras.horizontal_sigma_m is 'The same as sigma_m, for the position in plan alone.';

create or replace view public.tiles as
select
    unit.id, region.name as region, unit.stage, unit.level, unit.x, unit.y, unit.geom,
    case
        when unit.error is not null then 'failed'
        when unit.wanted is distinct from unit.built_from then 'stale'
        else 'done'
    end as status,
    unit.error, unit.seconds,
    (summary ->> 'images')::integer as images,
    (summary ->> 'posed')::integer as posed,
    (summary ->> 'reprojection_px')::float8 as reprojection_px,
    (summary ->> 'gps_residual_m')::float8 as gps_residual_m,
    (summary ->> 'seam_m')::float8 as seam_m,
    summary -> 'left_out' as left_out,
    summary,
    summary ->> 'anchored_by' as anchored_by,
    (summary ->> 'moved_m')::float8 as moved_m
from unit
join region on region.id = unit.region_id
left join result on result.id = unit.published_id
where unit.level is not null;

comment on column public.tiles.anchored_by is 'gps, or those of control, exact fixes, buildings, dsm and ortho that placed it.';
comment on column public.tiles.moved_m is 'Median horizontal distance by which control and walls moved its poses.';
