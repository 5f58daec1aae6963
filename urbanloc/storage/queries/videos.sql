-- list --
select * from video where source_id = %(source)s;

-- with_uid --
select video.*, location
from video
join source on source.id = source_id
where source.region_id = %(region)s and uid = %(uid)s;

-- frames --
select id, uid, name, blob, (tags ->> 'frame')::int as frame
from image
where source_id = %(source)s and starts_with(name, %(name)s || '/') and not is_superseded
  and tags ->> 'frame' is not null;

-- supersede --
-- The frames of an overwritten video stay on the map, as a drive of their own.
update image set is_superseded = true, sequence = sequence || ' #' || (
    select left(uid, 8) from video where source_id = %(source)s and name = %(name)s
)
where source_id = %(source)s and starts_with(name, %(name)s || '/') and not is_superseded
  and tags ->> 'frame' is not null and id <> all(%(kept)s::bigint[]);

-- store --
with moved as (
    delete from video using source
    where source.id = source_id and source.region_id = %(region)s and uid = %(uid)s
      and (source_id, name) <> (%(source)s, %(name)s)
)
insert into video (source_id, name, uid, stamp, frames)
values (%(source)s, %(name)s, %(uid)s, %(stamp)s, %(frames)s)
on conflict (source_id, name) do update
set (uid, stamp, frames) = (excluded.uid, excluded.stamp, excluded.frames);
