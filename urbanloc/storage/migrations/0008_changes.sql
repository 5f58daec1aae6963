-- News from the street can outdate a review.
create function weigh_change() returns trigger language plpgsql set search_path = urbanloc, public as $$
begin
    perform sum_up_reviews(coalesce(new.object_id, old.object_id))
    where exists (select from review where applies_to = coalesce(new.object_id, old.object_id))
      and exists (select from object where id = coalesce(new.object_id, old.object_id));
    return null;
end $$;
create trigger weigh_change after insert or delete on change for each row execute function weigh_change();

create view public.object_changes as
select
    change.id, region.name as region, change.object_id, kind as change, coalesce(verdict.class, change.class) as class,
    coalesce(verdict.label, change.label) as label, change.geom, from_lon, from_lat, distance_m, before_at, after_at,
    build_id as build, built_at
from change
join region on region.id = change.region_id
join object on object.id = change.object_id
left join verdict on verdict.object_id = change.object_id
where case when is_rejected is null then object.status in ('present', 'gone') else not is_rejected and kind <> 'gone' end;

comment on view public.object_changes is 'What appeared, moved or went, as photos of different days show it.';
comment on column public.object_changes.object_id is 'The id in objects. One that has gone is only here, and in sightings.';
comment on column public.object_changes.change is
    'appeared, moved or gone; or found, for an object that is new to the map but not shown to be new to the street.';
comment on column public.object_changes.geom is 'Where it appeared, moved to, or stood.';
comment on column public.object_changes.from_lon is 'Where it moved from.';
comment on column public.object_changes.distance_m is 'How far it moved, horizontally.';
comment on column public.object_changes.before_at is 'The last photos of its place before the change.';
comment on column public.object_changes.after_at is 'The first photos of its place after the change.';
comment on column public.object_changes.build is 'The build that published the change. Later builds have higher numbers.';
comment on column public.object_changes.built_at is 'When that build published it.';
