-- A part of a tile that was last searched for some classes on one day.
create table covered (
    id bigint generated always as identity primary key,
    result_id bigint not null references result on delete cascade,
    geom geometry(MultiPolygon, 4326) not null,
    last_seen timestamptz,
    classes text[] not null
);
create index on covered (result_id);
create index on covered using gist (geom);
create index on covered using gist ((geom::geography));

create view published_coverage as
select covered.*, unit.region_id from covered join unit on unit.published_id = covered.result_id;

create view public.coverage as
select covered.id, region.name as region, geom, last_seen, array_to_string(classes, ' ') as classes
from published_coverage covered
join region on region.id = covered.region_id;

comment on view public.coverage is 'When each place was last looked at, and for what. Occlusion is not modelled.';
comment on column public.coverage.last_seen is 'The latest photo of it, to within a day. Null if photos have no time.';
comment on column public.coverage.classes is 'What was looked for. Areas searched for different classes overlap.';

-- An entry of a register. All the user's files are one register, and Mapillary's map features are another.
create table asset (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    source_id integer not null references source on delete cascade,
    register text not null check (register in ('own', 'mapillary')),
    uid text not null,
    ref text,
    class text not null,
    label text not null,
    x float8 not null,
    y float8 not null,
    geom geometry(PointZ, 4326) not null,
    within_m float8 not null,
    displaced_m float8 not null,
    attributes jsonb not null,
    unique (source_id, uid)
);
create index on asset (region_id, register, ref);
create index on asset using gist (point(x, y));
create index on asset using gist (geom);
create index on asset using gist ((geom::geography));

create table pairing (
    asset_id bigint primary key references asset on delete cascade,
    object_id bigint not null references object on delete cascade,
    register text not null,
    status text not null check (status in ('matched', 'displaced', 'other_class')),
    unique (object_id, register)
);

create view public.asset_matches as
select
    3 * asset.id as id, region.name as region, asset.register,
    case
        when object.id is not null then pairing.status
        when exists (
            select from published_coverage covered
            where covered.region_id = asset.region_id and st_intersects(covered.geom, asset.geom)
              and asset.class = any(covered.classes)
        ) then 'missing'
        else 'not_looked_at'
    end as status,
    asset.ref as asset_id, object.id as object_id, asset.class, asset.label, object.class as object_class, asset.geom,
    sqrt((object.x - asset.x) ^ 2 + (object.y - asset.y) ^ 2) as distance_m, object.sigma_m,
    st_x(object.geom) as object_lon, st_y(object.geom) as object_lat,
    coalesce(object.last_seen, (
        select max(covered.last_seen) from published_coverage covered
        where covered.region_id = asset.region_id and st_intersects(covered.geom, asset.geom)
          and asset.class = any(covered.classes)
    )) as last_seen,
    asset.attributes
from asset
join region on region.id = asset.region_id
left join pairing on pairing.asset_id = asset.id
left join lateral (select * from reviewed_object where id = pairing.object_id offset 0) object on true
union all
select
    3 * object.id + register.number, region.name, register.name, 'unregistered', null, object.id, object.class,
    object.label, object.class, object.geom, null, object.sigma_m, st_x(object.geom), st_y(object.geom),
    object.last_seen, null
from reviewed_object object
join region on region.id = object.region_id
cross join (values (1, 'own'), (2, 'mapillary')) register (number, name)
where exists (select from asset where asset.region_id = region.id and asset.register = register.name)
  and not exists (select from pairing where pairing.object_id = object.id and pairing.register = register.name);

comment on view public.asset_matches is 'A register against the map: a row for each entry, and each object without one.';
comment on column public.asset_matches.register is 'own for the user''s files; mapillary for its map features.';
comment on column public.asset_matches.status is
    'matched, displaced, other_class, unregistered, missing, or not_looked_at.';
comment on column public.asset_matches.asset_id is 'The register''s own name for the entry.';
comment on column public.asset_matches.class is 'The register''s, or the object''s where it is unregistered.';
comment on column public.asset_matches.geom is 'The register''s position, or the object''s where it is unregistered.';
comment on column public.asset_matches.distance_m is 'Horizontal, between the entry and its object.';
comment on column public.asset_matches.last_seen is 'When the object was last seen, or else its place looked at.';
comment on column public.asset_matches.attributes is 'The entry''s other columns.';
