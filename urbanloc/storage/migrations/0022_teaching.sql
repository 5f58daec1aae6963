-- Objects that people add, and the boxes of those that they review. Like reviews, no build or rollback deletes them.
-- They name a photo by its uid, so that they apply again when a photo that was removed comes back.

alter table review
    add twins bigint[] not null default '{}', -- For a rejection, the objects on the map that it may be a duplicate of.
    drop constraint review_action_check,
    add check (action in ('add', 'confirm', 'reject', 'move', 'relabel', 'reset'));
comment on column public.reviews.action is 'add, confirm, reject, move, relabel or reset.';

-- Until the map finds it, an added object is `withdrawn` with no sightings, and its review keeps it on the map.
-- It moves with the pose of the first photo that it was marked in.
create table addition (
    object_id bigint primary key references object on delete cascade,
    region_id integer not null references region on delete cascade,
    image_uid text not null,
    in_camera float8[] not null, -- Its position in that camera's frame, in metres.
    own_sigma_m float8 not null -- Without the error of the poses.
);
create index on addition (region_id, image_uid);

-- A box of a reviewed object, with what was last said of it. It is a copy, so that it outlives the detection.
create table example (
    object_id bigint not null references object on delete cascade,
    region_id integer not null references region on delete cascade,
    image_uid text not null,
    box float4[] not null, -- As in `detection`.
    class text not null,
    label text, -- Only one that a person gave.
    kind text not null check (kind in ('added', 'confirmed', 'rejected', 'duplicate')),
    primary key (object_id, image_uid)
);
create index on example (region_id, image_uid);
call watch('example');

-- A photo whose tags were edited has a new uid.
create function follow_image_uid() returns trigger language plpgsql set search_path = urbanloc as $$
begin
    update addition set image_uid = new.uid where (region_id, image_uid) = (old.region_id, old.uid);
    update example set image_uid = new.uid
    where (region_id, image_uid) = (old.region_id, old.uid)
      and not exists (select from example same where (same.object_id, same.image_uid) = (example.object_id, new.uid));
    return null;
end $$;
create trigger follow_image_uid after update of uid on image for each row when (old.uid <> new.uid)
execute function follow_image_uid();

-- As before, except that the rejection of a duplicate does not count while it is one object with its twin.
create or replace function sum_up_reviews(target bigint) returns void language sql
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
        where not exists (select from object twin where twin.id = any(twins) and coalesce(merged_into, twin.id) = target)
    ) judged
    left join (select * from counted where action = 'relabel' order by id desc limit 1) named on true
    left join (select * from counted where action = 'move' order by id desc limit 1) moved
        on moved.reviewed_at > all (select built_at from news where kind = 'moved')
    where judged.is_rejected
       or not judged.is_rejected and judged.reviewed_at > all (select built_at from news where kind = 'gone');
$$;
