-- What the check of a register knows of each entry. All of it follows from other tables, so none is journaled.

alter table pairing
    drop constraint pairing_status_check,
    add check (status in ('matched', 'uncertain', 'displaced', 'other_class'));

-- The offset from the register to the map on which the entries around this one agree, if they do.
create table asset_shift (
    asset_id bigint primary key references asset on delete cascade,
    east_m float8 not null,
    north_m float8 not null
);

-- How well the photos show the place of an entry that lies in the coverage of its class.
create table asset_visibility (
    asset_id bigint primary key references asset on delete cascade,
    sight text not null check (sight in ('clear', 'hidden', 'too_small')),
    looked_at timestamptz, -- The first photo of the last day that had a clear view.
    has_detections boolean not null default false, -- Since then, boxes that show no object point at it.
    is_by_model boolean not null default false, -- The region's detector searched it, and no source of labels.
    sigma_m float8 not null default 0, -- Of those photos' horizontal positions.
    status text not null default 'not_looked_at', -- These two hold while the entry has no object.
    reason text
);

call watch_places('asset', '{pairing, visibility}', 'select region_id, x, y from changed');
call watch_places('asset_shift', '{visibility}', 'select region_id, x, y from changed join asset on asset.id = asset_id');

-- A point in each square that meets a box, where the region has a register.
create function squares_in(region integer, bounds box, margin_m float8)
returns table (x float8, y float8) language sql stable as $$
    select 64.0::float8 * x, 64.0::float8 * y
    from
        generate_series(urbanloc.square_of((bounds[1])[0] - margin_m), urbanloc.square_of((bounds[0])[0] + margin_m)) x,
        generate_series(urbanloc.square_of((bounds[1])[1] - margin_m), urbanloc.square_of((bounds[0])[1] + margin_m)) y
    where exists (select from urbanloc.asset where region_id = region)
$$;

-- An obstacle can hide what lies within a photo's range of it.
call watch_places('building', '{visibility}', 'select region_id, place.* from changed, squares_in(region_id, bounds, 35) place');
call watch_places('raster_tile', '{visibility}', '
    select region_id, place.* from changed, squares_in(region_id, bounds, 35) place where layer = ''dsm''
');

-- The fingerprints of these two stages hold the photos, poses, points and detections within sight of their tile.
create function note_stale_visibility() returns trigger language plpgsql set search_path = urbanloc, public as $$
declare
    tile unit := coalesce(new, old);
    size float8 := 2 ^ tile.level;
begin
    insert into stale_square
    select id, 'visibility', square_of(x), square_of(y)
    from region, squares_in(id, box(point(tile.x, tile.y) * point(size, 0), point(tile.x + 1, tile.y + 1) * point(size, 0)), -0.5)
    where id = tile.region_id;
    return null;
end $$;
create trigger note_stale_visibility after insert or update of published_id, built_from on unit for each row
when (new.stage in ('coverage', 'objects') and new.built_from is not null) execute function note_stale_visibility();
create trigger note_lost_visibility after delete on unit for each row
when (old.stage in ('coverage', 'objects')) execute function note_stale_visibility();

-- Entries keep their status until the next build checks them.
insert into asset_visibility (asset_id, sight, status)
select id, 'clear', 'missing'
from asset
where exists (
    select from published_coverage covered
    where covered.region_id = asset.region_id and st_intersects(covered.geom, asset.geom)
      and asset.class = any(covered.classes)
);
insert into stale_square
select distinct region_id, task, square_of(x), square_of(y) from asset, unnest(array['pairing', 'visibility']) task;

create or replace view public.asset_matches as
select
    3 * asset.id as id, region.name as region, asset.register,
    case
        when object.id is null then coalesce(visibility.status, 'not_looked_at')
        when pairing.status <> 'other_class' and not visibility.has_detections
            and visibility.looked_at > object.last_seen + interval '30 days'
            and not exists (
                select from review where applies_to = object.id and in_force and reviewed_at > visibility.looked_at
            )
            then 'not_seen_again'
        else pairing.status
    end as status,
    asset.ref as asset_id, object.id as object_id, asset.class, asset.label, object.class as object_class, asset.geom,
    sqrt((object.x - asset.x) ^ 2 + (object.y - asset.y) ^ 2) as distance_m, object.sigma_m,
    st_x(object.geom) as object_lon, st_y(object.geom) as object_lat,
    coalesce(object.last_seen, (
        select max(covered.last_seen) from published_coverage covered
        where covered.region_id = asset.region_id and st_intersects(covered.geom, asset.geom)
          and asset.class = any(covered.classes)
    )) as last_seen,
    asset.attributes,
    case
        when object.id is not null then null
        when visibility.asset_id is null then 'no photos of its place were searched for its class'
        else visibility.reason
    end as reason,
    sqrt(shift.east_m ^ 2 + shift.north_m ^ 2) as shift_m,
    sqrt(
        (object.x - asset.x - coalesce(shift.east_m, 0)) ^ 2 + (object.y - asset.y - coalesce(shift.north_m, 0)) ^ 2
    ) as residual_m,
    visibility.looked_at
from asset
join region on region.id = asset.region_id
left join pairing on pairing.asset_id = asset.id
left join asset_shift shift on shift.asset_id = asset.id
left join asset_visibility visibility on visibility.asset_id = asset.id
left join lateral (select * from reviewed_object where id = pairing.object_id offset 0) object on true
union all
select
    3 * object.id + register.number, region.name, register.name, 'unregistered', null, object.id, object.class,
    object.label, object.class, object.geom, null, object.sigma_m, st_x(object.geom), st_y(object.geom),
    object.last_seen, null, null, null, null, null
from reviewed_object object
join region on region.id = object.region_id
cross join (values (1, 'own'), (2, 'mapillary')) register (number, name)
where exists (select from asset where asset.region_id = region.id and asset.register = register.name)
  and not exists (select from pairing where pairing.object_id = object.id and pairing.register = register.name);

comment on column public.asset_matches.status is
    'matched, uncertain, displaced, other_class, not_seen_again, missing, unverified, not_looked_at or unregistered.';
comment on column public.asset_matches.reason is 'Why an entry that has no object is not reported as missing.';
comment on column public.asset_matches.shift_m is 'The offset between register and map that the entries around it share.';
comment on column public.asset_matches.residual_m is 'The distance that is left after that offset.';
comment on column public.asset_matches.looked_at is 'When the last drive had a clear view of its place.';
comment on view public.coverage is 'When each place was last looked at, and for what, whether or not it was hidden.';
