-- A hash of the verified pairs that an image leads, so that a change reaches only the tiles that hold the image.
create table matched_image (
    result_id bigint not null references result on delete cascade,
    image_id bigint not null,
    digest bigint not null,
    primary key (result_id, image_id)
);
create index on matched_image (image_id);

create table pose (
    result_id bigint not null references result on delete cascade,
    image_id bigint not null references image on delete cascade,
    x float8 not null,
    y float8 not null,
    z float8 not null,
    rotation float8[] not null, -- cam_from_world, row by row.
    camera_model text not null,
    camera_params float8[] not null,
    geom geometry(PointZ, 4326) not null,
    heading float8 not null,
    pitch float8 not null,
    roll float8 not null,
    sigma_m float8 not null,
    points integer not null,
    digest bigint generated always as (hash_record_extended(row(x, y, z, rotation, camera_params), 0)) stored,
    primary key (result_id, image_id)
);
create index on pose (image_id);
create index on pose using gist (geom);
create index on pose using gist ((geom::geography));

create table left_out (
    result_id bigint not null references result on delete cascade,
    image_id bigint not null references image on delete cascade,
    reason text not null,
    primary key (result_id, image_id)
);
create index on left_out (image_id);

-- An image's one pose comes from the tile of its ingested position, even if a failed tile still holds an older one.
create view owned_pose as
select pose.*, pose.result_id = unit.result_id as is_current, pose.result_id = unit.published_id as is_published
from pose
join result on result.id = pose.result_id
join unit on unit.id = result.unit_id
join image on image.id = pose.image_id
where in_tile(image.x, image.y, unit.level, unit.x, unit.y);

create view public.cameras as
select
    image.id, region.name as region, image.name, pose.geom, pose.z as alt, pose.heading, pose.pitch, pose.roll,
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

comment on view public.cameras is 'Every photo, with its best known pose.';
comment on column public.cameras.alt is 'Metres in the region''s height reference. Null where unknown; geom then has 0.';
comment on column public.cameras.heading is 'Degrees clockwise from true north.';
comment on column public.cameras.pitch is 'Degrees: 0 is level, -90 straight down.';
comment on column public.cameras.roll is 'Degrees, positive with the right side down.';
comment on column public.cameras.pose_source is 'sfm, mapillary or gps. Null for a photo with no position.';
comment on column public.cameras.sigma_m is 'Root of the trace of the 3D position''s covariance.';
comment on column public.cameras.left_out is 'Why structure from motion did not pose it.';

create view public.tiles as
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
    summary
from unit
join region on region.id = unit.region_id
left join result on result.id = unit.published_id
where unit.level is not null;

comment on view public.tiles is 'Each stage''s work on each tile. The stage align holds the quality of the poses.';
comment on column public.tiles.level is 'A tile is 2^level metres wide, and x and y count tiles from the CRS''s origin.';
comment on column public.tiles.reprojection_px is 'Mean reprojection error.';
comment on column public.tiles.gps_residual_m is 'Median horizontal distance between a pose and its GPS fix.';
comment on column public.tiles.seam_m is 'How far apart this tile and its neighbours put shared cameras, before blending.';
comment on column public.tiles.left_out is 'How many images were not posed, by reason.';
