-- What people said of objects. Only the removal of the region deletes a row.
create table review (
    id bigint generated always as identity primary key,
    object_id bigint not null references object on delete cascade,
    applies_to bigint not null references object on delete cascade, -- The same, or the object that it merged into.
    action text not null check (action in ('confirm', 'reject', 'move', 'relabel', 'reset')),
    class text,
    label text,
    x float8,
    y float8,
    geom geometry(PointZ, 4326),
    sigma_m float8,
    reviewer text,
    note text,
    reviewed_at timestamptz not null default now(),
    is_of_whole boolean not null default true, -- Until the object takes part in a merge.
    in_force boolean not null default true -- Until a reset.
);
create index on review (object_id);
create index on review (applies_to);

-- The sum of an object's reviews, kept by the triggers below.
create table verdict (
    object_id bigint primary key references object on delete cascade,
    is_rejected boolean not null,
    class text,
    label text,
    x float8,
    y float8,
    geom geometry(PointZ, 4326),
    sigma_m float8
);
create index on verdict using gist (point(x, y));
create index on verdict using gist (geom);
create index on verdict using gist ((geom::geography));

-- The latest review of each kind counts. But rejecting is also how people remove a duplicate, so a merged object is
-- rejected only by a review of the whole, or where no part of it was last said to be real.
-- The later news wins: a loss outdates all but a rejection, and a move in the street outdates a corrected position.
create function sum_up_reviews(target bigint) returns void language sql
set search_path = urbanloc, public as $$
    delete from verdict where object_id = target;
    with counted as (
        select * from review where applies_to = target and in_force
    ), last_word as (
        select distinct on (object_id) * from counted order by object_id, id desc
    ), news as (
        select kind, built_at from change where object_id = target
    )
    insert into verdict
    select target, judged.is_rejected, named.class, named.label, moved.x, moved.y, moved.geom, moved.sigma_m
    from (
        select
            coalesce(bool_or(action = 'reject') filter (where is_of_whole), bool_and(action = 'reject')) as is_rejected,
            max(reviewed_at) as reviewed_at
        from last_word
    ) judged
    left join (select * from counted where action = 'relabel' order by id desc limit 1) named on true
    left join (select * from counted where action = 'move' order by id desc limit 1) moved
        on moved.reviewed_at > all (select built_at from news where kind = 'moved')
    where judged.is_rejected
       or not judged.is_rejected and judged.reviewed_at > all (select built_at from news where kind = 'gone');
$$;

create function apply_review() returns trigger language plpgsql set search_path = urbanloc, public as $$
begin
    update review set in_force = false where applies_to = new.applies_to and new.action = 'reset';
    perform sum_up_reviews(new.applies_to);
    return null;
end $$;
create trigger apply_review after insert on review for each row execute function apply_review();

create function hand_on_reviews() returns trigger language plpgsql set search_path = urbanloc, public as $$
begin
    update review set applies_to = new.merged_into, is_of_whole = false where applies_to in (new.id, new.merged_into);
    if found then
        delete from verdict where object_id = new.id;
        perform sum_up_reviews(new.merged_into);
    end if;
    return null;
end $$;
create trigger hand_on_reviews after update of merged_into on object
for each row when (new.merged_into is not null) execute function hand_on_reviews();

-- The map as people left it. Two branches, so that a spatial query uses an index on either position.
create view reviewed_object as
select
    object.id, region_id, coalesce(verdict.class, object.class) as class, coalesce(verdict.label, object.label) as label,
    object.x, object.y, object.geom, object.sigma_m, confidence, width_m, depth_m, height_m, above_ground_m,
    facing, sightings, first_seen, last_seen,
    case when verdict.object_id is null then 'present' else 'confirmed' end as status
from object
left join verdict on verdict.object_id = object.id
where verdict.geom is null and coalesce(not is_rejected, object.status = 'present')
union all
select
    object.id, region_id, coalesce(verdict.class, object.class), coalesce(verdict.label, object.label),
    verdict.x, verdict.y, verdict.geom, verdict.sigma_m, confidence, width_m, depth_m, height_m, above_ground_m,
    facing, sightings, first_seen, last_seen, 'confirmed'
from verdict
join object on object.id = verdict.object_id
where verdict.geom is not null and not is_rejected;

create view public.objects as
select
    object.id, region.name as region, class, label, geom, sigma_m, confidence, width_m, depth_m, height_m,
    above_ground_m, facing, sightings, first_seen, last_seen, status
from reviewed_object object
join region on region.id = object.region_id;

comment on view public.objects is 'Every street object on the map, with people''s reviews applied.';
comment on column public.objects.id is 'Stays the same from build to build.';
comment on column public.objects.label is 'The source''s finer name for it.';
comment on column public.objects.geom is 'Its centre.';
comment on column public.objects.sigma_m is 'Root of the trace of the horizontal position''s covariance.';
comment on column public.objects.confidence is 'From 0 to 1: how likely it is to be real.';
comment on column public.objects.facing is 'Where its front looks, in degrees clockwise from true north.';
comment on column public.objects.status is 'present, or confirmed once a person has confirmed, moved or relabelled it.';

create view public.reviews as
select
    review.id, region.name as region, applies_to as object_id, object_id as reviewed_id, action,
    coalesce(review.class, object.class) as class, coalesce(review.label, object.label) as label, object.geom,
    st_x(review.geom) as to_lon, st_y(review.geom) as to_lat, reviewer, note, reviewed_at, in_force
from review
join object on object.id = review.applies_to
join region on region.id = object.region_id;

comment on view public.reviews is 'Everything that people said of objects. Rejected objects are found here.';
comment on column public.reviews.object_id is 'The object that it applies to now, after any merges.';
comment on column public.reviews.reviewed_id is 'The id that the object had when it was reviewed.';
comment on column public.reviews.action is 'confirm, reject, move, relabel or reset.';
comment on column public.reviews.geom is 'Where the photos put the object.';
comment on column public.reviews.in_force is 'False once a reset has undone it.';
