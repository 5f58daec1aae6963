-- lock --
select pg_advisory_xact_lock(hashtext('urbanloc.pairing'), %(region)s);

-- take --
with taken as (delete from stale_square where region_id = %(region)s and task = %(task)s returning x, y)
select distinct x, y from taken order by x, y;
