-- known --
select name, blob from sign_picture where source_id = %(source)s;

-- store --
insert into sign_picture values (%(source)s, %(region)s, %(name)s, %(label)s, %(blob)s)
on conflict (source_id, name) do update set blob = excluded.blob;

-- remove_others --
delete from sign_picture where source_id = %(source)s and name <> all(%(names)s);
