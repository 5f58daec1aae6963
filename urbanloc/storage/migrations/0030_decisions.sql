-- More that people can say: of objects, of changes, and of the entries of a register.

alter table review
    add other_id bigint, -- The object that a merge keeps, or that a split makes.
    add change_id bigint, -- The change that is accepted or dismissed.
    add part_of bigint, -- The review that it came with, and is undone with.
    add undoes bigint,
    add attributes jsonb, -- A null value removes an attribute.
    drop constraint review_action_check,
    add check (action in (
        'add', 'confirm', 'reject', 'move', 'relabel', 'reset', 'merge', 'split', 'annotate', 'accept', 'dismiss', 'undo'
    ));
create index on review (change_id) where change_id is not null;
create index on review (part_of) where part_of is not null;
create index on review (other_id) where other_id is not null;

-- As before, except that a merge rejects a duplicate, and that some reviews do not say whether an object is real.
create or replace function sum_up_reviews(target bigint) returns void language sql
set search_path = urbanloc, public as $$
    delete from verdict where object_id = target;
    with counted as (
        select *, action in ('reject', 'merge') as rejects
        from review where applies_to = target and in_force and action not in ('annotate', 'accept', 'dismiss')
    ), last_word as (
        select distinct on (object_id) * from counted order by object_id, id desc
    ), news as (
        select kind, built_at from change where object_id = target
    )
    insert into verdict
    select target, judged.is_rejected, named.class, named.label, moved.x, moved.y, moved.geom, moved.sigma_m
    from (
        select
            coalesce(bool_or(rejects) filter (where is_of_whole), bool_and(rejects)) as is_rejected,
            max(reviewed_at) as reviewed_at
        from last_word
        where not exists (select from object twin where twin.id = any(twins) and coalesce(merged_into, twin.id) = target)
    ) judged
    left join (select * from counted where action = 'relabel' order by id desc limit 1) named on true
    left join (select * from counted where action = 'move' order by id desc limit 1) moved
        on moved.reviewed_at > all (select built_at from news where kind = 'moved')
    where judged.is_rejected
       or not judged.is_rejected and judged.reviewed_at > all (select built_at from news where kind = 'gone');
$$;

create view object_attributes as
select applies_to as object_id, nullif(jsonb_strip_nulls(jsonb_object_agg(key, value order by id)), '{}') as attributes
from review, jsonb_each(attributes)
where in_force
group by applies_to;

create or replace view public.objects as
select
    object.id, region.name as region, class, label, geom, sigma_m, confidence, width_m, depth_m, height_m,
    above_ground_m, facing, sightings, first_seen, last_seen, status, mount.support_id, street, side, chainage_m,
    (select attributes from object_attributes where object_id = object.id) as attributes
from reviewed_object object
join region on region.id = object.region_id
left join mount on mount.object_id = object.id
left join street_position on street_position.object_id = object.id;

comment on column public.objects.attributes is 'What people noted of it, such as its condition.';

create view public.removed_objects as
select
    object.id, region.name as region, coalesce(verdict.class, object.class) as class,
    coalesce(verdict.label, object.label) as label, object.geom,
    case
        when is_rejected is null then object.status
        when (
            select action from review
            where applies_to = object.id and in_force and action in ('reject', 'merge') order by id desc limit 1
        ) = 'merge' then 'duplicate'
        else 'rejected'
    end as status,
    object.last_seen
from object
join region on region.id = object.region_id
left join verdict on verdict.object_id = object.id
where coalesce(is_rejected, object.status in ('gone', 'withdrawn'));

comment on view public.removed_objects is 'The objects that have left the map. Confirming one restores it.';
comment on column public.removed_objects.status is 'rejected or duplicate, by a review; gone or withdrawn, by a build.';
comment on column public.removed_objects.geom is 'Where the photos put it.';

create or replace view public.reviews as
select
    review.id, region.name as region, applies_to as object_id, object_id as reviewed_id, action,
    coalesce(review.class, object.class) as class, coalesce(review.label, object.label) as label, object.geom,
    st_x(review.geom) as to_lon, st_y(review.geom) as to_lat, reviewer, note, reviewed_at, in_force,
    other_id, change_id, part_of, undoes, attributes
from review
join object on object.id = review.applies_to
join region on region.id = object.region_id;

comment on view public.reviews is 'Everything that people said of objects, and of their changes.';
comment on column public.reviews.action is
    'add, confirm, reject, move, relabel, merge, split, annotate, accept, dismiss, undo or reset.';
comment on column public.reviews.in_force is 'False once it has been undone, and for an undo or a reset itself.';
comment on column public.reviews.other_id is 'The object that a merge kept, or that a split made.';
comment on column public.reviews.change_id is 'The id in object_changes of what was accepted or dismissed.';
comment on column public.reviews.part_of is 'The review that it came with, and is undone with.';

create or replace view public.object_changes as
select
    change.id, region.name as region, change.object_id, kind as change, coalesce(verdict.class, change.class) as class,
    coalesce(verdict.label, change.label) as label, change.geom, from_lon, from_lat, distance_m, before_at, after_at,
    build_id as build, built_at, reason
from change
join region on region.id = change.region_id
join object on object.id = change.object_id
left join verdict on verdict.object_id = change.object_id
where case
    when is_rejected is null then object.status in ('present', 'gone', kind)
    else not is_rejected and kind not in ('gone', 'withdrawn')
end and not exists (select from review where change_id = change.id and action = 'dismiss' and in_force);

-- What a person said of an entry. It names the entry by its content, so that it outlives a new file of the register.
create table decision (
    id bigint generated always as identity primary key,
    region_id integer not null references region on delete cascade,
    register text not null,
    uid text not null,
    class text not null,
    x float8 not null,
    y float8 not null,
    object_id bigint, -- The entry's object, once the decision had taken effect.
    review_id bigint, -- What it did to an object.
    decision text not null check (decision in ('correct', 'absent', 'misplaced', 'misclassified', 'undecided')),
    reviewer text,
    note text,
    decided_at timestamptz not null default now(),
    in_force boolean not null -- Until the next decision about the entry.
);
create index on decision (region_id, uid);
create index on asset (region_id, uid);
create index on asset ((3 * id)); -- Its id in asset_matches.

create view entry_decision as
select asset.id as asset_id, decision.*
from decision
join asset using (region_id, register, uid, class)
where in_force and point(asset.x, asset.y) <-> point(decision.x, decision.y) < 0.5;

-- An entry that gains, loses or changes its object is a new question. So is one whose correction was undone.
create view standing_decision as
select *
from entry_decision decided
where (select in_force from review where id = decided.review_id) is not false
  and (select object_id from pairing where asset_id = decided.asset_id)
    is not distinct from (select coalesce(merged_into, id) from object where id = decided.object_id);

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
    visibility.looked_at, decided.decision, decided.reviewer, decided.note, decided.decided_at
from asset
join region on region.id = asset.region_id
left join pairing on pairing.asset_id = asset.id
left join asset_shift shift on shift.asset_id = asset.id
left join asset_visibility visibility on visibility.asset_id = asset.id
left join lateral (select * from reviewed_object where id = pairing.object_id offset 0) object on true
left join lateral (select * from standing_decision where asset_id = asset.id order by id desc limit 1) decided on true
union all
select
    3 * object.id + register.number, region.name, register.name, 'unregistered', null, object.id, object.class,
    object.label, object.class, object.geom, null, object.sigma_m, st_x(object.geom), st_y(object.geom),
    object.last_seen, null, null, null, null, null, null, null, null, null
from reviewed_object object
join region on region.id = object.region_id
cross join (values (1, 'own'), (2, 'mapillary')) register (number, name)
where exists (select from asset where asset.region_id = region.id and asset.register = register.name)
  and not exists (select from pairing where pairing.object_id = object.id and pairing.register = register.name);

comment on column public.asset_matches.decision is
    'What a person said of the entry: correct, absent, misplaced or misclassified.';

-- The order of photos along a drive.
create index on image (source_id, sequence, coalesce(captured_at, '-infinity'), name, id);
